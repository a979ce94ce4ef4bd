{{- $isDeployment := eq .Values.worker.kind "Deployment" }}
{{- if not (or $isDeployment (eq .Values.worker.kind "DaemonSet")) }}
{{- fail "worker.kind must be DaemonSet or Deployment" }}
{{- end }}
{{- $replicas := toString .Values.worker.replicas }}
{{- /* Kubernetes would take 1, and an upgrade would leave the other nodes without their workers. */}}
{{- if and $isDeployment (not (regexMatch "^([0-9]+|auto)$" $replicas)) }}
{{- fail "set worker.replicas to the number of nodes that run sandboxes, or to auto if an autoscaler sets it. To upgrade from a DaemonSet, see docs/kubernetes.md" }}
{{- end }}
{{- if $isDeployment }}
# One worker drains at a time, so the others have room for its sandboxes.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "space.labels" (list . "worker") | nindent 6 }}
---
{{- end }}
apiVersion: apps/v1
kind: {{ .Values.worker.kind }}
metadata:
  name: {{ .Release.Name }}-worker
spec:
  # Until every api has reached a new worker, the next could not drain to it.
  minReadySeconds: 5
  {{- if $isDeployment }}
  {{- if ne $replicas "auto" }}
  replicas: {{ int $replicas }}
  {{- end }}
  # A surge would need a node more.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "space.labels" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "space.labels" (list . "worker") | nindent 8 }}
      {{- if not $isDeployment }}
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "true"
      {{- end }}
    spec:
      {{- include "space.pod" (list . .Values.worker) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.worker.drainSeconds 30 }}
      {{- if $isDeployment }}
      # One on a node. So a replica more is a pending pod, for which an autoscaler adds a node.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "space.labels" (list . "worker") | nindent 18 }}
      {{- end }}
      # With this, and with the node's own mounts and cgroups, sandboxes outlive the container.
      hostPID: true
      containers:
        - name: worker
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          # On cgroup v1 a sandbox gets groups of its own in four hierarchies. In the others it would
          # stay in the container's, and be killed with it.
          command:
            - sh
            - -ec
            - |
              rm -f /var/lib/space/api/ready
              touch /run/space-started
              if [ ! -e /sys/fs/cgroup/cgroup.controllers ]; then
                for members in /sys/fs/cgroup/*/cgroup.procs; do
                  case $members in
                    */pids/* | */memory/* | */cpu/* | *cpuacct*) ;;
                    *) echo 0 > "$members" ;;
                  esac
                done
              fi
              exec space "$@"
            - sh
          args:
            - serve
            - --role=worker
            - --state-dir=/var/lib/space
            - --join={{ .Release.Name }}:7400
            - --cluster-listen=0.0.0.0:7400
            - --advertise=$(POD_IP):7400
            - --drain-seconds={{ int .Values.worker.drainSeconds }}
            - --log-json
            {{- if .Values.worker.allowEmulation }}
            - --allow-emulation
            {{- end }}
            {{- include "space.flags" .Values.worker.settings | indent 12 }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "space.secretVariable" (list . "join-token") | nindent 12 }}
          ports:
            - {name: cluster, containerPort: 7400}
          # Its first start fetches a kernel and builds the seed template. Until it has joined, a
          # rollout must not go on to the next node. A container that was killed leaves `ready` on
          # the node, so that counts only once this one has removed the old.
          startupProbe:
            exec: {command: [test, -e, /run/space-started, -a, -e, /var/lib/space/api/ready]}
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 360
          livenessProbe:
            tcpSocket: {port: cluster}
            timeoutSeconds: 10
          resources: {{ toJson .Values.worker.resources }}
          securityContext:
            privileged: true
          volumeMounts:
            - {name: state, mountPath: /var/lib/space, mountPropagation: Bidirectional}
            - {name: devices, mountPath: /dev}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
      volumes:
        - name: state
          hostPath: {path: {{ .Values.worker.stateDir | quote }}, type: DirectoryOrCreate}
        - name: devices
          hostPath: {path: /dev}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
