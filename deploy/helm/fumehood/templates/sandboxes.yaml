{{- $namespace := include "fumehood.sandboxNamespace" . | quote -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "fumehood.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-ingress
  namespace: {{ $namespace }}
  labels: {{- include "fumehood.labels" . | nindent 4 }}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
# A control pod runs no workload. It shows that what a sandbox cannot reach is there to be reached.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-egress
  namespace: {{ $namespace }}
  labels: {{- include "fumehood.labels" . | nindent 4 }}
spec:
  podSelector:
    matchExpressions:
      - { key: fumehood.role, operator: NotIn, values: [control] }
  policyTypes: [Egress]
