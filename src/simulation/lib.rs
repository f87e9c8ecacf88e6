//! Plays seeded schedules of faults against the real racks and the real region,
//! on their real databases and with the real code at both ends of the link.
//! The clock, the network, the machines and the
//! operators are simulated. `docs/design/testing.md` says how to run and replay one.

#![cfg(test)]

mod bugs;
mod checks;
mod forgeries;
mod link;
mod machines;
mod operators;
mod slips;
mod world;

use bugs::Bug;
use checks::{Check, Violation};
use rackd_model::simulation as hooks;
use std::{
    collections::BTreeMap,
    iter::{repeat_n, repeat_with},
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Instant,
};
use world::World;

/// Enough for a few outages with installs in them.
const MOVES: usize = 80;

/// They stay the same schedules only until a move is added.
const FOUND_FAULTS: [u64; 17] = [
    1776, 3138, 3927, 4103, 6572, 7100, 10297, 22469, 24224, 37361, 38151, 54951, 61491, 63070,
    71674, 72398, 74708,
];

struct Played {
    outcome: Result<(), Violation>,
    schedule: Vec<String>,
    counts: BTreeMap<&'static str, u64>,
}

fn play(seed: u64, bug: Option<Bug>) -> Played {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    hooks::install(seed);
    let mut world = World::new(seed, bug);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(tokio::task::coop::unconstrained(world.play(MOVES)))
    }));
    hooks::remove();
    let (schedule, counts) = (world.schedule, world.counts);
    match outcome {
        Ok(outcome) => Played {
            outcome,
            schedule,
            counts,
        },
        Err(panic) => {
            report(seed, &schedule);
            resume_unwind(panic)
        }
    }
}

fn report(seed: u64, schedule: &[String]) {
    println!(
        "{}\nTo replay it, set RACKD_SEEDS={seed}",
        schedule.join("\n")
    );
}

/// `RACKD_SEEDS` is one seed, or a range like `0..5000`.
fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("RACKD_SEEDS") else {
        return usual;
    };
    let number = |text: &str| text.parse::<u64>().expect("RACKD_SEEDS is N or N..M");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Uses every core. Prints the schedule of the first seed that fails, and the numbers of the others.
fn play_all(seeds: Range<u64>) -> BTreeMap<&'static str, u64> {
    let (began, mut totals, mut failed) = (Instant::now(), BTreeMap::new(), 0);
    let (next, (sender, results)) = (&AtomicU64::new(seeds.start), mpsc::channel());
    let (end, cores) = (seeds.end, thread::available_parallelism().unwrap().get());
    thread::scope(|scope| {
        for sender in repeat_n(sender, cores) {
            let seeds = repeat_with(|| next.fetch_add(1, Relaxed)).take_while(move |it| *it < end);
            let mut played = seeds.map(|seed| (seed, play(seed, None)));
            scope.spawn(move || played.try_for_each(|it| sender.send(it).ok()));
        }
        for (seed, played) in results {
            if let Err(violation) = played.outcome {
                if failed == 0 {
                    report(seed, &played.schedule);
                }
                println!("seed {seed}: {violation}");
                failed += 1;
            }
            for (what, count) in played.counts {
                *totals.entry(what).or_default() += count;
            }
        }
    });
    println!("seeds {seeds:?} in {:.0?}: {totals:?}", began.elapsed());
    assert_eq!(failed, 0, "that many schedules failed");
    totals
}

#[test]
fn a_slice_of_the_schedules_passes_every_check() {
    let totals = play_all(seeds(0..40));
    if std::env::var_os("RACKD_SEEDS").is_none() {
        for what in [
            "writes",
            "rack commands",
            "conflicts",
            "restores",
            "wipes",
            "slips",
            "disks changed",
        ] {
            assert!(totals.contains_key(what), "the slice has no {what}");
        }
    }
}

#[test]
fn the_schedules_that_found_faults_pass() {
    for seed in FOUND_FAULTS {
        play_all(seed..seed + 1);
    }
}

#[test]
fn a_seed_always_plays_the_same_schedule() {
    for seed in [0, 1] {
        assert_eq!(play(seed, None).schedule, play(seed, None).schedule);
    }
}

mod long {
    use super::*;

    #[test]
    fn thousands_of_schedules_pass_every_check() {
        play_all(seeds(0..2000));
    }

    #[test]
    fn each_check_catches_a_planted_bug() {
        let mut missed = Vec::new();
        for (bug, check) in [
            (Bug::AnswerBeforeDisk, Check::NoFactLost),
            (Bug::ApplyRepeats, Check::NoFactTwice),
            (Bug::ForgetLeases, Check::NoAddressTwice),
            (Bug::AbortKeepsGrant, Check::NoWriteWithoutGrant),
            (Bug::NeverVoid, Check::NoGrantTwice),
            (Bug::IgnoreConflicts, Check::NoWriteInIgnorance),
            (Bug::HideDepartures, Check::Agreement),
            (Bug::IgnoreContent, Check::NoWriteUnshown),
            (Bug::Redeclare, Check::ProtectionKept),
        ] {
            let caught = |seed: &u64| {
                let outcome = play(*seed, Some(bug)).outcome;
                outcome.is_err_and(|violation| violation.check == check)
                    && play(*seed, None).outcome.is_ok()
            };
            let seed = seeds(0..2000).find(caught);
            println!("{bug:?} breaks {check:?} with seed {seed:?}");
            missed.extend(seed.is_none().then_some(bug));
        }
        assert_eq!(missed, []);
    }
}
