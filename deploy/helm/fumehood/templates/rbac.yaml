{{- $namespace := include "fumehood.sandboxNamespace" . | quote -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fumehood.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.serviceAccountAnnotations | nindent 4 }}
---
# No patch or update, so a sandbox cannot be relabelled out of its policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: server
  namespace: {{ $namespace }}
  labels: {{- include "fumehood.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, watch]
  # A WebSocket opens with GET. Since Kubernetes 1.35 it needs create as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: server
  namespace: {{ $namespace }}
  labels: {{- include "fumehood.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: server }
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
