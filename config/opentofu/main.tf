# An estate: a region in an office, and a rack in each of two data centres. Each data
# centre has six planes and a hypervisor, and addresses are kept in NetBox.
# docs/how-to/opentofu.md tells how to run it.

terraform {
  required_version = ">= 1.11"
  required_providers {
    rackd = { source = "rackd/rackd" }
  }
}

resource "rackd_secret" "netbox" {
  name     = "netbox"
  value_wo = var.netbox_token
}

resource "rackd_site" "this" {
  domain   = "lab.example"
  ssh_keys = var.ssh_keys
  netbox = {
    url   = var.netbox_url
    token = { secret = rackd_secret.netbox.id }
  }
}

# It waits until the rack has joined.
resource "rackd_rack" "dc" {
  for_each = var.data_centres
  name     = each.key
}

resource "rackd_image" "boot" {
  for_each = toset(["loaders", "enlist"])
  name     = each.key
  build    = each.key
}

resource "rackd_image" "os" {
  name      = "os"
  disk      = var.image
  checksums = var.image_checksums
}

resource "rackd_profile" "os" {
  name       = "os"
  image      = rackd_image.os.id
  cloud_init = "${path.module}/user-data.yaml.j2"
  kexec      = true
}
