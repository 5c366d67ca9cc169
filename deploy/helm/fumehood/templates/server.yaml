{{- $sandboxes := .Values.sandboxes }}
{{- $tls := .Values.tls.secretName }}
{{- if not (or $tls .Values.tls.behindProxy) }}
{{- fail "Set tls.secretName, or tls.behindProxy if a proxy in front does TLS: keys must not cross the network in clear" }}
{{- end }}
{{- if not $sandboxes.images }}
{{- fail "Set sandboxes.images, from each base's image to what the nodes pull" }}
{{- end }}
{{- $engine := dict "namespace" (include "fumehood.sandboxNamespace" .) "images" $sandboxes.images }}
{{- $_ := set $engine "image_pull_secrets" $sandboxes.imagePullSecrets }}
{{- $_ := set $engine "node_selector" $sandboxes.nodeSelector }}
{{- $_ := set $engine "tolerations" $sandboxes.tolerations }}
{{- with $sandboxes.storageClassName }}
{{- $_ := set $engine "storage_class" . }}
{{- end }}
{{- $base := printf "/%s" (trimAll "/" .Values.basePath) | trimSuffix "/" }}
{{- $scheme := $tls | empty | ternary "HTTP" "HTTPS" -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fumehood.metadata" . | nindent 2 }}
data:
  fumehood.toml: {{ .Values.settings | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fumehood.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "fumehood.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fumehood.labels" . | nindent 8 }}
        {{- range $name, $value := .Values.podLabels }}
        {{ $name | quote }}: {{ $value | quote }}
        {{- end }}
      annotations:
        checksum/settings: {{ sha256sum .Values.settings | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # A Service named fumehood would otherwise set FUMEHOOD_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets:
        {{- range .Values.imagePullSecrets }}
        - name: {{ quote . }}
        {{- else }} []
        {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "fumehood.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: {{ required "Set image to the server's image" .Values.image | quote }}
          imagePullPolicy: IfNotPresent
          args: {{ toJson .Values.args }}
          workingDir: /etc/fumehood
          ports:
            - { name: api, containerPort: 8750 }
            - { name: canary, containerPort: 8751 }
          env:
            - { name: FUMEHOOD_SECRETS_DIR, value: /run/fumehood/secrets }
            # Below the volume, so that the server owns it.
            - { name: FUMEHOOD_DATA_DIR, value: /var/lib/fumehood/data }
            - { name: FUMEHOOD_BASE_PATH, value: {{ quote $base }} }
            - { name: FUMEHOOD_KUBERNETES, value: {{ toJson $engine | quote }} }
            - name: FUMEHOOD_KUBERNETES__CANARY_HOST
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - { name: FUMEHOOD_SANDBOX__RUNTIME, value: {{ quote $sandboxes.runtimeClassName }} }
            - { name: FUMEHOOD_SANDBOX__ENGINE_GRACE_SECONDS, value: {{ quote $sandboxes.apiGraceSeconds }} }
            {{- if $tls }}
            - { name: FUMEHOOD_TLS_CERT, value: /run/fumehood/tls/tls.crt }
            - { name: FUMEHOOD_TLS_KEY, value: /run/fumehood/tls/tls.key }
            {{- else }}
            - { name: FUMEHOOD_PLAIN_HTTP_BEHIND, value: tls-proxy }
            {{- end }}
          startupProbe:
            httpGet: { path: {{ printf "%s/healthz" $base | quote }}, port: api, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: {{ printf "%s/healthz" $base | quote }}, port: api, scheme: {{ $scheme }} }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: {{ printf "%s/readyz" $base | quote }}, port: api, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 10
          lifecycle:
            # New requests keep coming until every node has learned that the pod is leaving.
            preStop:
              sleep: { seconds: 5 }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/fumehood, readOnly: true }
            - { name: secrets, mountPath: /run/fumehood/secrets, readOnly: true }
            - { name: data, mountPath: /var/lib/fumehood }
            - { name: tmp, mountPath: /tmp }
            {{- if $tls }}
            - { name: tls, mountPath: /run/fumehood/tls, readOnly: true }
            {{- end }}
      volumes:
        - { name: settings, configMap: { name: {{ .Release.Name | quote }} } }
        - name: secrets
          secret:
            secretName: {{ required "Set secretName to a Secret with the server's keys" .Values.secretName | quote }}
            defaultMode: 288 # 0440
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        {{- if $tls }}
        - { name: tls, secret: { secretName: {{ quote $tls }}, defaultMode: 288 } }
        {{- end }}
