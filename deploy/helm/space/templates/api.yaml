{{- $hasToken := has .Values.s3.credentials (list "web-identity" "container") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {{- include "space.labels" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: 8080}
    - {name: cluster, port: 7400}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "space.labels" (list . "api") | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels: {{- include "space.labels" (list . "api") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "space.labels" (list . "api") | nindent 8 }}
    spec:
      {{- include "space.pod" (list . .Values.api) | nindent 6 }}
      {{- with .Values.api.serviceAccountName }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      containers:
        - name: api
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - serve
            - --role=api
            - --state-dir=/var/lib/space
            - --listen=0.0.0.0:8080
            - --allow-plain-http
            - --cluster-listen=0.0.0.0:7400
            - --master-key-file=/run/keys/master-key
            - --admin-token-file=/run/keys/admin-token
            - {{ printf "--s3-url=%s" (required "set s3.url to https://HOST/BUCKET" .Values.s3.url) | quote }}
            - {{ printf "--s3-region=%s" .Values.s3.region | quote }}
            {{- with .Values.s3.credentials }}
            - {{ printf "--s3-credentials=%s" . | quote }}
            - {{ printf "--s3-credentials-url=%s" (required "set s3.credentialsUrl" $.Values.s3.credentialsUrl) | quote }}
            {{- end }}
            {{- if $hasToken }}
            - --s3-token-file=/run/identity/token
            {{- end }}
            {{- with .Values.s3.roleArn }}
            - {{ printf "--s3-role-arn=%s" . | quote }}
            {{- end }}
            - --log-json
            {{- include "space.flags" .Values.api.settings | indent 12 }}
          env:
            {{- range concat (list "database" "join-token") (ternary (list "s3-access-key" "s3-secret-key") list (empty .Values.s3.credentials)) }}
            {{- include "space.secretVariable" (list $ .) | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: cluster, containerPort: 7400}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Until the Service has stopped sending it new connections.
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.api.resources }}
          # The supervisor reads the keys as root, and starts the api under a uid of its own.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, KILL, SETGID, SETUID]
          volumeMounts:
            - {name: keys, mountPath: /run/keys, readOnly: true}
            - {name: scratch, mountPath: /var/lib}
            {{- if $hasToken }}
            - {name: identity, mountPath: /run/identity, readOnly: true}
            {{- end }}
      volumes:
        {{- if $hasToken }}
        # The api reads it anew for each renewal, and is not root by then.
        - name: identity
          projected:
            defaultMode: 0444
            sources:
              - serviceAccountToken: {path: token, audience: {{ .Values.s3.audience | quote }}}
        {{- end }}
        - name: scratch
          emptyDir: {}
        - name: keys
          secret:
            secretName: {{ .Values.secretName | quote }}
            defaultMode: 0400
            items:
              - {key: master-key, path: master-key}
              - {key: admin-token, path: admin-token}
