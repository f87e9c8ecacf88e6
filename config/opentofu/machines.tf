# The hypervisors, and the VMs on them.

resource "rackd_secret" "lxd" {
  name     = "lxd"
  value_wo = var.lxd_certificate
}

resource "rackd_host" "dc" {
  for_each    = var.data_centres
  name        = "${each.key}-host"
  rack        = rackd_rack.dc[each.key].id
  driver      = each.value.driver
  address     = each.value.address
  certificate = each.value.driver == "lxd" ? { secret = rackd_secret.lxd.id } : null
  networks = {
    for name, it in local.subnets : name => lookup(var.bridges, name, name) if it.dc == each.key
  }
  depends_on = [rackd_subnet.plane]
}

locals {
  addresses = merge([
    for vm, it in var.vms : {
      for plane in local.planes : "${vm}/${plane}" => { vm = vm, subnet = "${it.dc}-${plane}" }
    }
  ]...)
}

resource "rackd_address" "vm" {
  for_each   = local.addresses
  name       = each.value.vm
  subnet     = rackd_subnet.plane[each.value.subnet].name
  depends_on = [rackd_site.this]
}

resource "rackd_node" "vm" {
  for_each = var.vms
  name     = each.key
  ip       = rackd_address.vm["${each.key}/admin"].ip
  profile  = rackd_profile.os.name
  vm = {
    host   = rackd_host.dc[each.value.dc].name
    cpus   = each.value.cpus
    memory = each.value.memory
    disks  = each.value.disks
  }
  nic = {
    for plane in slice(local.planes, 1, length(local.planes)) :
    "${each.value.dc}-${plane}" => { ip = rackd_address.vm["${each.key}/${plane}"].ip }
  }
}

resource "rackd_deployment" "vm" {
  for_each   = var.vms
  node       = rackd_node.vm[each.key].id
  vars       = { dc = each.value.dc }
  depends_on = [rackd_image.boot]
}

output "addresses" {
  value = { for name, it in rackd_deployment.vm : name => it.ip }
}
