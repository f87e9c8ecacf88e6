//! The integration tests, as one binary so that linking happens once.
//! They need root; `docs/testing.md` says how to run them and write more.

mod harness;

mod boot;
mod clients;
mod dhcp_server;
mod enlisting;
mod grants;
mod install;
mod interfaces;
mod lab;
mod link;
mod malformed;
mod recipes;
mod sandbox;
mod seeds;
mod tftp_server;
mod units;
