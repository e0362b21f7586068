# What Picket needs in a cluster. Apply it once, then bind the role to each user, group or service account.
apiVersion: v1
kind: Namespace
metadata:
  name: picket
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Zones need no network: all their traffic goes through the attach stream to the proxy on the user's machine.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: picket
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket
  namespace: picket
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # Only `pi sandbox shell` on a terminal uses exec.
  - apiGroups: [""]
    resources: [pods/attach, pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, list, delete]
