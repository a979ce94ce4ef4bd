# Built from deploy/Dockerfile.
image: space:0.2.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret that you make, with the keys database, master-key, admin-token, join-token and, unless
# s3.credentials is set, s3-access-key and s3-secret-key.
secretName: space

s3:
  url: "" # https://HOST/BUCKET
  region: us-east-1
  # For keys that expire: web-identity, container or instance; and the URL of their provider.
  credentials: ""
  credentialsUrl: ""
  # For web-identity.
  roleArn: ""
  # Of the service account's token, for web-identity and container.
  audience: sts.amazonaws.com

api:
  replicas: 2
  serviceAccountName: ""
  # More settings, named as in `space serve --help`.
  settings: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

worker:
  # `kubectl drain` and autoscalers evict a Deployment's pods, and wait while they move their
  # sandboxes away. They skip those of a DaemonSet, which suits only nodes that are never removed.
  kind: Deployment
  # Required for a Deployment: the number of nodes that nodeSelector matches, or auto for an
  # autoscaler. With a node to spare, an upgrade moves a worker there, away from its local volumes.
  replicas: null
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
