//! The integration tests, as one binary so that linking happens once.
//! They need root; `docs/design/testing.md` says how to run them and write more.

// Nothing outside can import from a test binary.
#![expect(unreachable_pub)]

mod harness;

mod addresses;
mod allocate;
mod api;
mod boot;
mod cli;
mod clients;
mod clusters;
mod console;
mod crashes;
mod dhcp_server;
mod doctor;
mod enlisting;
mod firmware;
mod first_stage;
mod formats;
mod fuzz;
mod grants;
mod hardware;
mod install;
mod installers;
mod interfaces;
mod lab;
mod link;
mod logs;
mod long;
mod malformed;
mod manual;
mod monitoring;
mod netbox;
mod opentofu;
mod overview;
mod package;
mod pairs;
mod planes;
mod postgres;
mod power;
mod recipes;
mod sandbox;
mod security;
mod seeds;
mod serial;
mod services;
mod sweep;
mod tftp_server;
mod triangle;
mod units;
mod why;
