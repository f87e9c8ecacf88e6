# Six planes in each data centre. Machines boot on the first.

locals {
  planes = ["admin", "public", "internal", "tenant", "storage", "replication"]
  subnets = merge([
    for dc, it in var.data_centres : {
      for index, plane in local.planes : "${dc}-${plane}" => {
        dc    = dc
        boots = index == 0
        cidr  = cidrsubnet(it.cidr, 4, index)
      }
    }
  ]...)
}

resource "rackd_subnet" "plane" {
  for_each = local.subnets
  name     = each.key
  cidr     = each.value.cidr
  dhcp     = each.value.boots ? "serve" : "off"
  rack     = each.value.boots ? rackd_rack.dc[each.value.dc].id : null
  pool     = each.value.boots ? "${cidrhost(each.value.cidr, 100)}-${cidrhost(each.value.cidr, 199)}" : null
}
