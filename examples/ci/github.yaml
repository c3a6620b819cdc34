# Posts the plan of a pull request as a comment. Gitea and Forgejo Actions read the same format, but lack gh.
# It needs repot and gh on the runner, and a kubeconfig in the secret KUBECONFIG.
name: Plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  plan:
    runs-on: self-hosted
    environment: plan # Have it require a review: the kubeconfig may deploy.
    steps:
      - uses: actions/checkout@v4
      - name: Plan
        env:
          CONFIG: ${{ secrets.KUBECONFIG }}
        run: |
          printenv CONFIG > "$RUNNER_TEMP/kubeconfig"
          repot plan clusters/prod --name shop -n shop --kubeconfig "$RUNNER_TEMP/kubeconfig" -o markdown > plan.md
      - name: Comment, also when it is blocked
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none
