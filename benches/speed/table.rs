//! Takes turns between servers, and turns their figures into the table.

use std::{fmt, fs};

pub struct Table {
    rounds: usize,
    /// The rows that link many racks divide their sizes by it.
    pub shrink: u32,
    hardware: String,
    lines: Vec<Line>,
}

/// One figure of rackd's, alone or against another. Each has a value a round.
pub struct Line {
    work: String,
    ours: Vec<f64>,
    against: Option<(String, Vec<f64>)>,
    target: Option<Target>,
}

/// For the ratio where there is one, and else for rackd's own figure.
#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Table {
    pub fn new(rounds: usize, shrink: u32) -> Self {
        Self {
            rounds,
            shrink,
            hardware: hardware(),
            lines: Vec::new(),
        }
    }

    /// Measures each subject once a round, and starts each round with the next.
    pub fn alternate<S: Copy, T, const N: usize>(
        &self,
        subjects: [S; N],
        mut measure: impl FnMut(S) -> T,
    ) -> [Vec<T>; N] {
        let mut results = subjects.map(|_| Vec::new());
        for round in 0..self.rounds {
            for turn in (round..round + N).map(|turn| turn % N) {
                results[turn].push(measure(subjects[turn]));
            }
        }
        results
    }

    pub fn add(&mut self, line: Line) {
        eprintln!("{line}");
        self.lines.push(line);
    }

    /// Shows them all, and keeps those that miss their target, or else the one with the highest ratio.
    pub fn add_worst(&mut self, mut lines: Vec<Line>) {
        lines.iter().for_each(|line| eprintln!("{line}"));
        lines.sort_by(|a, b| b.judged().total_cmp(&a.judged()));
        let missed = lines.iter().filter(|it| it.is_met() == Some(false)).count();
        self.lines.extend(lines.into_iter().take(missed.max(1)));
    }

    pub fn all_met(&self) -> bool {
        self.lines.iter().all(|line| line.is_met() != Some(false))
    }
}

impl Line {
    /// `work` ends with the unit, as in "new leases a second".
    pub fn new(work: impl Into<String>, ours: impl IntoIterator<Item = f64>) -> Self {
        Self {
            work: work.into(),
            ours: ours.into_iter().collect(),
            against: None,
            target: None,
        }
    }

    pub fn against(self, name: impl ToString, theirs: impl IntoIterator<Item = f64>) -> Self {
        let against = Some((name.to_string(), theirs.into_iter().collect()));
        Self { against, ..self }
    }

    pub fn at_least(self, bound: f64) -> Self {
        let target = Some(Target::AtLeast(bound));
        Self { target, ..self }
    }

    pub fn at_most(self, bound: f64) -> Self {
        let target = Some(Target::AtMost(bound));
        Self { target, ..self }
    }

    /// Round by round, since the machine's speed drifts.
    fn ratios(&self) -> Option<Vec<f64>> {
        let pairs = self.ours.iter().zip(&self.against.as_ref()?.1);
        Some(pairs.map(|(ours, theirs)| ours / theirs).collect())
    }

    fn judged(&self) -> f64 {
        Spread::of(self.ratios().as_ref().unwrap_or(&self.ours)).median
    }

    fn is_met(&self) -> Option<bool> {
        let judged = self.judged();
        Some(match self.target? {
            Target::AtLeast(bound) => judged >= bound,
            Target::AtMost(bound) => judged <= bound,
        })
    }
}

struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Self {
            least: sorted[0],
            median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]),
            most: sorted[last],
        }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            least,
            median,
            most,
        } = *self;
        let places = match median {
            100.0.. | 0.0 => 0,
            10.0.. => 1,
            _ => 2,
        };
        write!(f, "{median:.places$}")?;
        if least < most {
            write!(f, " ({least:.places$}–{most:.places$})")?;
        }
        Ok(())
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let against = self.against.as_ref();
        let times = if against.is_some() { "×" } else { "" };
        let cells = [
            Some(self.work.clone()),
            Some(Spread::of(&self.ours).to_string()),
            against.map(|(name, theirs)| format!("{name}: {}", Spread::of(theirs))),
            self.ratios().map(|ratios| Spread::of(&ratios).to_string()),
            self.target.map(|target| match target {
                Target::AtLeast(bound) => format!("≥ {bound}{times}"),
                Target::AtMost(bound) => format!("≤ {bound}{times}"),
            }),
            (self.is_met()).map(|met| if met { "met" } else { "**missed**" }.to_owned()),
        ];
        write!(
            f,
            "| {} |",
            cells.map(Option::unwrap_or_default).join(" | ")
        )
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hardware, rounds) = (&self.hardware, self.rounds);
        writeln!(
            f,
            "{hardware}. Each figure is the median of {rounds} rounds, with the least and the most.\n"
        )?;
        writeln!(f, "| work | rackd | against | ratio | target | result |")?;
        writeln!(f, "| --- | --- | --- | --- | --- | --- |")?;
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

fn hardware() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let field = |path, key: &str| {
        let text = read(path);
        let line = text.lines().find_map(|line| line.strip_prefix(key));
        let padding = [' ', '\t', ':', '=', '"'];
        line.unwrap_or_default().trim_matches(padding).to_owned()
    };
    let memory = field("/proc/meminfo", "MemTotal");
    let kibibytes: u64 = memory.trim_end_matches(" kB").parse().unwrap();
    let virtual_machine = field("/proc/cpuinfo", "flags").contains("hypervisor");
    format!(
        "{}, {} {}cores, {} GiB, {}, Linux {}",
        field("/proc/cpuinfo", "model name"),
        std::thread::available_parallelism().unwrap(),
        if virtual_machine { "virtual " } else { "" },
        kibibytes.div_ceil(1 << 20),
        field("/etc/os-release", "PRETTY_NAME"),
        read("/proc/sys/kernel/osrelease")
            .split('-')
            .next()
            .unwrap(),
    )
}
