# A web server on the control node, its service, and a client on the worker.
apiVersion: v1
kind: Pod
metadata: { name: server, labels: { app: server } }
spec:
  nodeName: server-1
  containers:
    - name: server
      image: registry.lab.example/pause:3.10.1
      command: [busybox, httpd, -f, -vv, -p, "8080", -h, /etc]
---
apiVersion: v1
kind: Service
metadata: { name: server }
spec:
  clusterIP: 10.96.0.80
  selector: { app: server }
  ports: [{ port: 80, targetPort: 8080 }]
---
apiVersion: v1
kind: Pod
metadata: { name: client }
spec:
  nodeName: server-2
  containers:
    - name: client
      image: registry.lab.example/pause:3.10.1
