//! What is measured.

mod boot;
mod dhcp;
mod estate;
mod http;
mod install;
mod layout;
mod memory;
mod opentofu;
mod perfdhcp;
mod racks;
mod region;
mod storm;
mod sweep;
mod tftp;

use crate::table::Table;

type Measure = fn(&mut Table);

/// Each row by its name on the command line. It starts on the load's core.
pub const ALL: &[(&str, Measure)] = &[
    ("dhcp", dhcp::new_leases),
    ("dhcp-full", dhcp::full_pool),
    ("dhcp-declared", dhcp::declared_nodes),
    ("dhcp-latency", dhcp::beside_http),
    ("http", http::throughput),
    ("http-memory", memory::under_http),
    ("tftp", tftp::lock_step),
    ("tftp-windows", tftp::windows),
    ("tftp-cores", tftp::two_cores),
    ("tftp-alone", tftp::alone),
    ("tftp-crowd", tftp::crowd),
    ("idle-memory", memory::idle),
    ("storm", storm::whole_site),
    ("region", region::on_sqlite),
    ("region-postgres", region::on_postgres),
    ("sweep", sweep::over_racks),
    ("sweep-one-rack", sweep::on_one_rack),
    ("sweep-postgres", sweep::on_postgres),
    ("racks", racks::on_sqlite),
    ("racks-postgres", racks::on_postgres),
    ("opentofu", opentofu::growth),
    ("boot", boot::to_enlisted),
    ("boot-bytes", boot::first_stage),
    ("boot-tpm", boot::with_a_tpm),
    ("install", install::sparse_image),
    ("install-gigabit", install::on_a_gigabit),
    ("reinstall", install::second_version),
    ("layout", layout::beside_plain),
];

/// One part of each round's result.
fn each<T>(rounds: &[T], part: impl Fn(&T) -> f64) -> Vec<f64> {
    rounds.iter().map(part).collect()
}
