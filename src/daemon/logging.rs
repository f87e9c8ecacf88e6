//! Logs to standard error: with a priority for the journal, and with a time for
//! anybody else.

use std::{fmt, io::IsTerminal, os::unix::fs::MetadataExt};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    EnvFilter,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

/// Takes the usual filter syntax, such as `debug` or `rackd_net::dhcp=debug`.
const FILTER_VARIABLE: &str = "RACKD_LOG";
const DEFAULT_FILTER: &str = "error,rackd=info";

pub(crate) fn start() -> anyhow::Result<()> {
    let filter = std::env::var(FILTER_VARIABLE).unwrap_or(DEFAULT_FILTER.to_owned());
    let filter = EnvFilter::try_new(&filter)
        .map_err(|error| anyhow::anyhow!("{FILTER_VARIABLE} is wrong: {error}"))?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    if is_journal() {
        logger.with_ansi(false).event_format(Journal).init();
    } else {
        logger
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false)
            .init();
    }
    Ok(())
}

/// The variable is inherited, so it counts only if it describes our own stream.
fn is_journal() -> bool {
    let stream =
        std::fs::metadata("/proc/self/fd/2").map(|file| format!("{}:{}", file.dev(), file.ino()));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

struct Journal;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Journal
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(line, "<{priority}>")?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
