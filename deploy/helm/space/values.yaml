# Built from deploy/Dockerfile.
image: space:0.2.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret that you make, with the keys database, master-key, admin-token, join-token,
# s3-access-key and s3-secret-key.
secretName: space

s3:
  url: "" # https://HOST/BUCKET
  region: us-east-1

api:
  replicas: 2
  # More settings, named as in `space serve --help`.
  settings: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

worker:
  # On each node. Best on btrfs or XFS.
  stateDir: /var/lib/space
  # For nodes without KVM: far slower, and a weaker boundary.
  allowEmulation: false
  # How long a worker that is stopping has to move its sandboxes away.
  drainSeconds: 600
  settings: {}
  # Of the daemon alone: sandboxes are outside the pod's cgroup.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
