use super::*;
use crate::{Deployment, Fact, FactKind, ImageChoice, Label, Mac, NodeSpec, Origin, Profile, Step};
use proptest::prelude::*;

const NAMES: [&str; 2] = ["cpu", "memory"];

fn site() -> Site {
    let step = Step {
        when: vec![When::Enlist],
        ..Step::default()
    };
    Site {
        steps: NAMES.map(|it| (Name::fixed(it), step.clone())).into(),
        ..Site::default()
    }
}

fn ready() -> Node {
    let spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, 1]));
    let name = Label::for_mac(spec.mac);
    let mut node = Node::declared(Id::random(), name, spec, Origin::Commands, &site());
    let inventory = serde_json::json!({
        "arch": "amd64", "firmware": "uefi", "secure_boot": false, "memory_bytes": 0,
        "cpu": crate::Cpu::default(), "disks": [], "nics": [], "system": {},
    });
    node.inventory = serde_json::from_value(inventory).unwrap();
    node.rest();
    node
}

fn deploy(node: &mut Node) -> Result<(), Refusal> {
    let name = Name::fixed("live");
    let profile = Profile::new(ImageChoice::One(name.clone()));
    node.deploy(
        Deployment::new(Id::random(), Time(0), name, profile, Vec::new()),
        None,
    )
}

fn happen(node: &mut Node, what: FactKind) {
    *node = (Fact::about(node, Time(1), what).apply(Some(node), &Name::fixed("dc0"))).unwrap();
}

/// Runs the next step that is due, as a rack would see it.
fn run_next(node: &mut Node, outcome: StepOutcome) {
    let site = site();
    let Some((job, due)) = node.due_steps(&site) else {
        return;
    };
    let Some(name) = due.first().copied().cloned() else {
        return happen(node, FactKind::Inspected { inspection: job });
    };
    let (attempt, timeout) = (Id::random(), Span::seconds(1));
    happen(
        node,
        FactKind::StepBegan {
            name: name.clone(),
            job,
            attempt,
            timeout,
        },
    );
    let ending = Some((outcome, "so it says".to_owned()));
    happen(
        node,
        FactKind::StepEnded {
            name,
            attempt,
            ending,
        },
    );
}

#[test]
fn a_failure_holds_a_node_until_the_step_passes_or_is_overruled() {
    let mut node = ready();
    deploy(&mut node).unwrap();
    run_next(&mut node, StepOutcome::Failed);
    assert_eq!(node.cause.as_deref(), Some("Step cpu failed: so it says"));
    run_next(&mut node, StepOutcome::Failed);
    assert!(matches!(deploy(&mut node), Err(Refusal::FailedStep(..))));

    node.inspect(vec![Name::fixed("cpu")], None).unwrap();
    run_next(&mut node, StepOutcome::Passed);
    run_next(&mut node, StepOutcome::Passed);
    assert_eq!(
        node.cause.as_deref(),
        Some("Step memory failed: so it says")
    );
    node.overrule(&site(), &[], Time(2)).unwrap();
    assert_eq!((node.state, node.due_steps(&site())), (State::Ready, None));
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn a_node_with_a_failed_step_is_never_ready_or_deploying(
        moves in prop::collection::vec(0..10_u8, 0..30),
    ) {
        let mut node = ready();
        for choice in moves {
            let _ = match choice {
                0 | 1 => deploy(&mut node),
                2 => node.abort(),
                3 => node.release(None),
                4 => node.inspect(NAMES.map(Name::fixed).into(), None),
                5 => node.overrule(&site(), &[Name::fixed("cpu")], Time(2)),
                _ => {
                    run_next(&mut node, StepOutcome::ALL[usize::from(choice == 9)]);
                    Ok(())
                }
            };
            let goes_on = matches!(node.state, State::Ready | State::Deploying);
            prop_assert!(!(goes_on && node.steps.failed().next().is_some()), "{node:#?}");
            prop_assert_eq!(node.state == State::Inspecting, node.steps.inspection.is_some());
            prop_assert_eq!(node.state == State::Failed, node.cause.is_some());
        }
    }
}
