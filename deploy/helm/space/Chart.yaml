apiVersion: v2
name: space
description: microVM sandboxes for AI agents
type: application
version: 0.2.0
appVersion: 0.2.0
