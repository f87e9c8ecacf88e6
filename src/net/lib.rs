//! The servers on the admin network. Each is a pure decision, and a thin shell
//! with the sockets.

pub mod dhcp;
pub mod dns;
pub mod firewall;
pub mod interfaces;
pub mod tftp;
