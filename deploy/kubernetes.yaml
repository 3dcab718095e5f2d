# Replicas that follow a folder of numbered versions on a shared volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorwire
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: tensorwire }
  template:
    metadata:
      labels: { app: tensorwire }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8500" }
    spec:
      # The preStop pause, --grace, and 10 s for the models to close.
      terminationGracePeriodSeconds: 40
      containers:
        - name: server
          image: tensorwire # Built from deploy/Dockerfile, and pushed to your registry.
          args: [/models, --model=resnet, --port=8500, --grace=25]
          ports:
            - { name: inference, containerPort: 8500 }
          # The port opens once Python has started. The server is then live, and ready when its models have loaded.
          startupProbe:
            httpGet: { path: /v2/health/live, port: inference }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # With the default timeout of 1 s, a pod that is only short of CPU would be restarted.
          livenessProbe:
            httpGet: { path: /v2/health/live, port: inference }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: inference }
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Keeps serving until the Service has stopped sending new connections here.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: models }
---
apiVersion: v1
kind: Service
metadata:
  name: tensorwire
spec:
  selector: { app: tensorwire }
  ports:
    - { name: grpc, port: 8500, targetPort: inference, appProtocol: kubernetes.io/h2c }
    - { name: http, port: 8501, targetPort: inference, appProtocol: http }
