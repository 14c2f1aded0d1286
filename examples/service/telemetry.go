package main

import (
	"context"
	"errors"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/gpusink/gpusink/cuda"
)

var (
	meter = otel.Meter("github.com/gpusink/gpusink/examples/service")
	// metricsPage offers OpenMetrics, since the older text format has no exemplars.
	metricsPage = promhttp.HandlerFor(prometheus.DefaultGatherer, promhttp.HandlerOpts{EnableOpenMetrics: true})
)

// startTelemetry appends spans to a file, if it is given one. Put your own exporter here.
func startTelemetry(ctx context.Context, name, spanFile string) (flush func(context.Context) error, err error) {
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", name)), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	reader, err := exporter.New(exporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithResource(service))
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
	otel.SetTracerProvider(tracers)
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithResource(service), sdkmetric.WithReader(reader)))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	return tracers.Shutdown, nil
}

// newCounter makes a counter that shows as 0 until it counts, so that a scraper sees its first rise.
func newCounter(ctx context.Context, name, description string) metric.Int64Counter {
	counter, err := meter.Int64Counter(name, metric.WithDescription(description))
	if err != nil {
		otel.Handle(err)
	}
	counter.Add(ctx, 0)
	return counter
}

// observe reads the device's state at each scrape.
func observe(dev *cuda.Device) (err error) {
	for name, read := range map[string]func(cuda.Stats) float64{
		"gpu.oldest_work_seconds": func(s cuda.Stats) float64 { return s.OldestAge.Seconds() },
		"gpu.unfinished_work":     func(s cuda.Stats) float64 { return float64(s.Unfinished) },
		"gpu.memory_bytes":        func(s cuda.Stats) float64 { return float64(s.DeviceBytes) },
		"gpu.peak_memory_bytes":   func(s cuda.Stats) float64 { return float64(s.PeakDeviceBytes) },
	} {
		_, failed := meter.Float64ObservableGauge(name, metric.WithFloat64Callback(func(_ context.Context, o metric.Float64Observer) error {
			o.Observe(read(dev.Stats()))
			return nil
		}))
		err = errors.Join(err, failed)
	}
	return err
}
