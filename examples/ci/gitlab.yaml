# Posts the plan of a merge request as a note. It needs an image with repot and curl, a file variable
# KUBECONFIG, and a token with the scope api in NOTE_TOKEN.
plan:
  image: registry.example.com/ci-with-repot
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - repot plan clusters/prod --name shop -n shop -o markdown > plan.md
  after_script:
    - >-
      curl --fail --header "PRIVATE-TOKEN: $NOTE_TOKEN" --data-urlencode body@plan.md
      "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
