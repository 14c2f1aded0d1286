package main

import (
	"context"
	"errors"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
)

// telemetry is one process's spans and metrics.
type telemetry struct {
	tracer   trace.Tracer
	meter    metric.Meter
	metrics  http.Handler // Prometheus scrapes this.
	shutdown func(context.Context) error
}

// newTelemetry appends spans to a file, if it is given one. Put your own exporter here.
func newTelemetry(spanFile string) (*telemetry, error) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	meters, tracers := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), sdktrace.NewTracerProvider()
	if spanFile != "" {
		file, err := os.OpenFile(spanFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600) // It is open until the process ends.
		if err != nil {
			return nil, err
		}
		spans, err := stdouttrace.New(stdouttrace.WithWriter(file))
		if err != nil {
			return nil, err
		}
		tracers.RegisterSpanProcessor(sdktrace.NewBatchSpanProcessor(spans))
	}
	return &telemetry{
		tracer: tracers.Tracer("service"), meter: meters.Meter("service"), metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		shutdown: func(ctx context.Context) error { return errors.Join(tracers.Shutdown(ctx), meters.Shutdown(ctx)) },
	}, nil
}

// count adds to the counter that Prometheus calls service_NAME_total.
func (t *telemetry) count(ctx context.Context, name string, n int, labels ...attribute.KeyValue) {
	counter, err := t.meter.Int64Counter("service." + name)
	if err != nil {
		otel.Handle(err)
		return
	}
	counter.Add(ctx, int64(n), metric.WithAttributes(labels...))
}

func recordFailure(span trace.Span, err error) {
	span.RecordError(err)
	span.SetStatus(codes.Error, "the GPU's work failed")
}

// traceFailures counts failed work by name. The request's context links the count to its span.
func (t *telemetry) traceFailures() cuda.DeviceOption {
	return cuda.Trace(stream.Trace{Failed: func(ctx context.Context, e stream.TraceEvent) {
		if !cuda.ContextEnded(ctx, e.Err) {
			t.count(ctx, "failed_work", 1, attribute.String("name", e.Work.Name))
		}
	}})
}

// observe reads the device's counters at each scrape.
func (t *telemetry) observe(dev *cuda.Device) (err error) {
	for name, read := range map[string]func(cuda.Stats) float64{
		"gpu.oldest_work_seconds": func(s cuda.Stats) float64 { return s.OldestAge.Seconds() },
		"gpu.unfinished_work":     func(s cuda.Stats) float64 { return float64(s.Unfinished) },
		"gpu.canceled_failures":   func(s cuda.Stats) float64 { return float64(s.Canceled) },
		"gpu.memory_bytes":        func(s cuda.Stats) float64 { return float64(s.DeviceBytes) },
		"gpu.peak_memory_bytes":   func(s cuda.Stats) float64 { return float64(s.PeakDeviceBytes) },
	} {
		_, failed := t.meter.Float64ObservableGauge(name, metric.WithFloat64Callback(func(_ context.Context, o metric.Float64Observer) error {
			o.Observe(read(dev.Stats()))
			return nil
		}))
		err = errors.Join(err, failed)
	}
	return err
}
