//! The routes for power and VMs, which wait for slow devices.

use super::{Client, Result, TIMEOUT};
use rackd_protocol::api::{PowerReport, Selection, SetPower};
use reqwest::Method;
use serde::Serialize;

type Reports = Result<Vec<PowerReport>>;

impl Client {
    pub fn power_status(&self, nodes: &Selection) -> Reports {
        self.order("/v1/power/status", nodes)
    }

    pub fn set_power(&self, request: &SetPower) -> Reports {
        self.order("/v1/actions/power", request)
    }

    pub fn compose(&self, nodes: &Selection) -> Reports {
        self.order("/v1/actions/compose", nodes)
    }

    pub fn decompose(&self, nodes: &Selection) -> Reports {
        self.order("/v1/actions/decompose", nodes)
    }

    fn order(&self, path: &str, request: &impl Serialize) -> Reports {
        let patient = self.with_timeout(PowerReport::WITHIN + TIMEOUT);
        patient.send(Method::POST, path, request)
    }
}
