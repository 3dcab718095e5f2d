# A KServe runtime, and a service that uses it. KServe downloads storageUri to /mnt/models.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensorwire
spec:
  supportedModelFormats:
    - { name: onnx, version: "1" }
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: tensorwire # Built from deploy/Dockerfile, and pushed to your registry.
      args: [/mnt/models, "--model={{.Name}}", --port=8080, --grace=25]
      ports:
        - { name: h2c, containerPort: 8080, protocol: TCP }
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
        timeoutSeconds: 5
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2
        timeoutSeconds: 5
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: resnet
spec:
  predictor:
    minReplicas: 2
    # Seconds that a call may take. Knative gives a pod as long to drain, so it must be above --grace.
    timeout: 300
    # Without Knative: --grace, and 10 s for the models to close.
    terminationGracePeriodSeconds: 35
    model:
      runtime: tensorwire
      protocolVersion: v2
      modelFormat: { name: onnx }
      storageUri: pvc://models/resnet
