apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hemdag
resources: [../base, dask-cluster.yaml, client.yaml]
images:
  # Where you pushed the image of deploy/Dockerfile.
  - {name: hemdag-dist, newName: registry.example/hemdag-dist, newTag: "0.2.0"}
