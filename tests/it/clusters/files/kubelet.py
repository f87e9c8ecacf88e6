"""Stands in for the kubelet: runs kubeadm's static pods as plain processes, and
registers the node and its etcd pod, where kubeadm looks for etcd's members."""

import http.server
import json
import shutil
import subprocess
import threading
import time
from pathlib import Path

import yaml

CONFIG = Path("/etc/kubernetes")
NAME = Path("/etc/kubeadm/settings").read_text().split("NAME=")[1].split()[0]


class Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def read(name):
    """A static pod, once kubeadm has written it."""
    path = CONFIG / "manifests" / f"{name}.yaml"
    while not (path.exists() and (pod := yaml.safe_load(path.read_text()))):
        time.sleep(0.2)
    return pod


def keep_running(name):
    command = read(name)["spec"]["containers"][0]["command"]
    with open(Path.home() / f"{name}.log", "a") as log:
        while True:
            subprocess.run(command, stdout=log, stderr=log, check=False)
            time.sleep(2)


def register(thing):
    command = ["kubectl", "--kubeconfig", CONFIG / "admin.conf", "create", "-f", "-"]
    while True:
        done = subprocess.run(
            command,
            input=json.dumps(thing),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode == 0 or "AlreadyExists" in done.stderr:
            return
        time.sleep(1)


for name in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]:
    threading.Thread(target=keep_running, args=[name]).start()
health = http.server.HTTPServer(("127.0.0.1", 10248), Healthy)
threading.Thread(target=health.serve_forever).start()

if not (CONFIG / "kubelet.conf").exists():
    shutil.copy(CONFIG / "admin.conf", CONFIG / "kubelet.conf")
labels = {"kubernetes.io/hostname": NAME}
register(
    {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME, "labels": labels}}
)
pod = read("etcd")
pod["metadata"]["name"] = f"etcd-{NAME}"
pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = NAME
pod["spec"] |= {"nodeName": NAME, "tolerations": [{"operator": "Exists"}]}
register(pod)
