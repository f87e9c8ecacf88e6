variable "ssh_keys" {
  type = list(string)
}

variable "image" {
  description = "The path or URL of a cloud image."
  type        = string
}

variable "image_checksums" {
  type    = list(string)
  default = null
}

variable "netbox_url" {
  description = "It must have a prefix for each subnet."
  type        = string
}

variable "netbox_token" {
  type      = string
  ephemeral = true
}

variable "lxd_certificate" {
  description = "A client certificate that the LXD host trusts, and its key."
  type        = string
  ephemeral   = true
}

variable "data_centres" {
  description = "By the name of its rack: a /20 for its planes, and its hypervisor."
  type        = map(object({ cidr = string, driver = string, address = string }))
  default = {
    dc0 = { cidr = "198.19.0.0/20", driver = "libvirt", address = "qemu+ssh://ops@198.19.0.9/system" }
    dc1 = { cidr = "198.19.16.0/20", driver = "lxd", address = "https://198.19.16.9:8443" }
  }
}

variable "bridges" {
  description = "What a hypervisor calls a subnet's bridge, if not by the subnet's name."
  type        = map(string)
  default     = {}
}

variable "vms" {
  type = map(object({
    dc     = string
    cpus   = optional(number, 2)
    memory = optional(string, "4GiB")
    disks  = optional(list(string), ["20GiB"])
  }))
  default = {
    dc0-1 = { dc = "dc0" }
    dc1-1 = { dc = "dc1" }
  }
}
