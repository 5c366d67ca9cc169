apiVersion: v1
kind: Service
metadata: {{- include "fumehood.metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type | quote }}
  selector: {{- include "fumehood.selector" . | nindent 4 }}
  ports:
    - { name: api, port: {{ int .Values.service.port }}, targetPort: api }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fumehood.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fumehood.selector" . | nindent 6 }}
