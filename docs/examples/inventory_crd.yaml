apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inventoryshards.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: InventoryShard, plural: inventoryshards}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [number, entries]
            properties:
              number: {type: integer}
              entries: {type: array, items: {type: string}}
