apiVersion: v2
name: keyvouch
description: The keyvouch service, which holds each cluster's SSH keys and revocations
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
