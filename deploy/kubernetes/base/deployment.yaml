apiVersion: apps/v1
kind: Deployment
metadata:
  name: demur
spec:
  # No `replicas`: each apply would override the autoscaler.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # Service links would inject DEMUR_* variables, which collide with the settings.
      enableServiceLinks: false
      # Covers the shutdown delay (10 s), the rejection period (1 s) and the request timeout (30 s).
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: demur
      containers:
        - name: demur
          image: demur:0.1.0
          args: [serve, --example]
          env:
            # Requests keep arriving after SIGTERM, until every node has removed the pod's endpoint.
            - name: DEMUR_SHUTDOWN_DELAY
              value: "10"
            # Without a CPU limit, the default thread count would be the node's core count.
            - name: DEMUR_THREADS
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
            - name: DEMUR_API_KEY
              valueFrom:
                secretKeyRef:
                  name: demur
                  key: api-key
                  optional: true
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            # No CPU limit: throttling would increase latency.
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
