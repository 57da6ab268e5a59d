apiVersion: apps/v1
kind: Deployment
metadata:
  name: demur
  namespace: demur
spec:
  # A surge pod would stay pending in a cluster without a spare GPU.
  strategy:
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 0
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: demur
          env:
            # Not `auto`: without a GPU, startup must fail instead of falling back to the CPU.
            - name: DEMUR_DEVICE
              value: cuda
          resources:
            requests: {memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
