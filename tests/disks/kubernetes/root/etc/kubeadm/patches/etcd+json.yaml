# Under emulation, a probe each second takes much of a core.
- { op: replace, path: /spec/containers/0/readinessProbe/periodSeconds, value: 20 }
