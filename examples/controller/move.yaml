# Lets the service account `default` of the namespace `shop` move its own volumes, and no others.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: repot-move-shop
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [persistentvolumes]}
  matchConditions:
    - name: tenant
      expression: request.userInfo.username.startsWith('system:serviceaccount:shop:')
  validations:
    - expression: "[oldObject, object].all(volume, volume.spec.?claimRef.?namespace.orValue('') == 'shop')"
      message: the volume's claim must be, and stay, in the namespace shop
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: repot-move-shop
spec:
  policyName: repot-move-shop
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: repot-move-shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: repot-move}
subjects:
  - {kind: ServiceAccount, name: default, namespace: shop}
