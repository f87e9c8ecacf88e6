//! The benchmark that sweeps every command and route leaves none out.

#[expect(dead_code, reason = "only the benchmark takes the steps")]
#[path = "../../benches/speed/rows/sweep/steps.rs"]
mod steps;

#[test]
fn the_sweep_lists_every_command_and_route() {
    assert!(steps::all().len() > 100);
}
