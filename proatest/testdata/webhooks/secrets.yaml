apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: secrets
webhooks:
  - name: secrets.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: system, name: webhooks, path: /secrets}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
