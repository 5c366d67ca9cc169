# See docs/kubernetes.md. There is no default image: a registry's image of our name would be a stranger's.

# Required. The server's image, built from the Dockerfile at the top of the repository.
image: ""
imagePullSecrets: []
replicas: 2
args: [serve]

# Required. A Secret of the release's namespace. Each key is a file named after a variable, as fumehood_api_key.
secretName: ""
# The text of fumehood.toml. Keep secrets out of it.
settings: ""
basePath: ""

# One of the two is required.
tls:
  secretName: "" # Of type kubernetes.io/tls. The server then speaks HTTPS.
  behindProxy: false # A proxy in front does TLS.

service:
  type: ClusterIP
  port: 8750

resources:
  requests: { cpu: 500m, memory: 512Mi }
  limits: { memory: 2Gi }
nodeSelector: {}
tolerations: []
# A cloud's workload identity goes by these.
serviceAccountAnnotations: {}
podLabels: {}

sandboxes:
  # Made by the chart. The server may run anything in it, so keep nothing else there. Default: RELEASE-sandboxes.
  namespace: ""
  # Required. From a base's image to what the nodes pull, best by digest.
  images: {}
  # Names of Secrets in the sandboxes' namespace.
  imagePullSecrets: []
  # One with no network, where the network plugin lets a pod reach its node, as on EKS.
  runtimeClassName: ""
  # For workspaces on disk, which `settings` turns on. Default: the cluster's.
  storageClassName: ""
  nodeSelector: {}
  tolerations: []
  # How long a turn outlasts an API server that does not answer.
  apiGraceSeconds: 60
