-- Ends wrk's report with exact figures: bytes, microseconds and errors.
function done(summary)
    local errors = summary.errors
    local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
    print(string.format("%.0f %.0f %d", summary.bytes, summary.duration, failed))
end
