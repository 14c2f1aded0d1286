package sink

import (
	"fmt"
	"log/slog"

	"github.com/gpusink/gpusink/internal/report"
)

// OverflowError stands for errors that found a sink full.
type OverflowError struct {
	Dropped uint64 // since the last OverflowError that the sink delivered
}

func (e *OverflowError) Error() string {
	if e = report.OrZero(e); e.Dropped == 1 {
		return "1 more error was dropped because the sink was full"
	}
	return fmt.Sprintf("%d more errors were dropped because the sink was full", e.Dropped)
}

// LogValue implements [slog.LogValuer].
func (e *OverflowError) LogValue() slog.Value {
	return report.Log(e, slog.Uint64("dropped", report.OrZero(e).Dropped))
}
