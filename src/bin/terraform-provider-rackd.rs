//! The OpenTofu and Terraform provider, which those programs start.

fn main() -> anyhow::Result<()> {
    rackd_provider::serve()
}
