//! The routes for a node's serial console.

use super::{Client, NodeRef, Result};
use rackd_model::Id;
use rackd_protocol::api::{ConsoleExchange, ConsoleOutput, ConsoleSession, OpenConsole};
use reqwest::Method;

impl Client {
    pub fn open_console(&self, node: &NodeRef, request: &OpenConsole) -> Result<ConsoleSession> {
        self.send(Method::POST, &format!("/v1/nodes/{node}/console"), request)
    }

    pub fn use_console(&self, node: Id, exchange: &ConsoleExchange) -> Result<ConsoleOutput> {
        let path = format!("/v1/nodes/{node}/console/exchange");
        self.send(Method::POST, &path, exchange)
    }
}
