package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nvrtc"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
	"github.com/gpusink/gpusink/internal/cu/nvtx"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// diagnosis is what --json prints. Each Problem gives a cause and its remedy.
type diagnosis struct {
	OK       bool           `json:"ok"`
	Go       string         `json:"go"`
	Platform string         `json:"platform"`
	Driver   driverReport   `json:"driver"`
	Devices  []deviceReport `json:"devices"`
	NVRTC    nvrtcReport    `json:"nvrtc"`
	NVTX     nvtxReport     `json:"nvtx"`
	Files    []fileReport   `json:"files"`
}

type driverReport struct {
	Library  string    `json:"library,omitempty"`
	CUDA     string    `json:"cuda,omitempty"`
	Features []feature `json:"features,omitempty"`
	Advice   string    `json:"advice,omitempty"`
	Problem  string    `json:"problem,omitempty"`
}

type feature struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	NeedsCUDA string `json:"needs_cuda"`
	tooNew    bool   // for this driver
}

type deviceReport struct {
	Ordinal      int    `json:"ordinal"`
	Name         string `json:"name,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	FreeBytes    int64  `json:"free_bytes"`
	TotalBytes   int64  `json:"total_bytes"`
	KernelOK     bool   `json:"kernel_ok"`
	Problem      string `json:"problem,omitempty"`
}

// nvrtcReport has no Problem, since precompiled modules need no NVRTC.
type nvrtcReport struct {
	Available bool   `json:"available"`
	Reason    string `json:"reason,omitempty"`
}

// nvtxReport has no Problem either, since only a profiler's ranges need the library.
type nvtxReport struct {
	Library  string `json:"library,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Profiler bool   `json:"profiler_attached"`
}

func runDoctor(paths []string, asJSON bool) (ok bool) {
	d := diagnose(paths)
	if asJSON {
		return d.printJSON() && d.OK
	}
	d.print()
	return d.OK
}

func diagnose(paths []string) *diagnosis {
	d := &diagnosis{Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Files: []fileReport{}}
	count, err := cuda.Count()
	d.Driver, d.Devices = describeDriver(err), make([]deviceReport, count)

	var working []*cuda.Device
	for i := range d.Devices {
		if dev := d.Devices[i].check(i); dev != nil {
			working = append(working, dev)
		}
	}
	var target nvrtc.Target = anyGPU{}
	if len(working) > 0 {
		target = working[0]
	}
	d.NVRTC, d.NVTX = checkNVRTC(target), checkNVTX()

	d.OK = err == nil && len(working) == count
	for _, path := range paths {
		f := checkFile(path, working)
		d.Files, d.OK = append(d.Files, f), d.OK && f.Problem == ""
	}
	for _, dev := range working {
		if err := shutDown(dev); err != nil {
			d.Devices[dev.Ordinal()].Problem, d.OK = "at shutdown: "+err.Error(), false
		}
	}
	return d
}

func problem(err error) string {
	if err == nil {
		return ""
	}
	return cause(err).Error()
}

func describeDriver(countErr error) driverReport {
	r := driverReport{Problem: problem(countErr)}
	drv, err := libcuda.Load()
	if failed := (*libcuda.LoadError)(nil); errors.As(err, &failed) && failed.Version > 0 {
		r.Library, r.CUDA = failed.Path, driver.VersionString(failed.Version)
	}
	if err != nil {
		return r
	}
	r.Library, r.CUDA = drv.Info().Path, driver.VersionString(drv.Info().Version)
	r.Advice = adviseConnections()
	for f := range driver.NumFeatures {
		r.Features = append(r.Features, feature{f.String(), drv.Supports(f), driver.VersionString(f.Since()), f.Since() > drv.Info().Version})
	}
	return r
}

// check fills in the report, and returns the open device if it works.
func (r *deviceReport) check(ordinal int) *cuda.Device {
	r.Ordinal = ordinal
	dev, err := cuda.Open(ordinal)
	if err != nil {
		r.Problem = problem(err)
		return nil
	}
	major, minor := dev.ComputeCapability()
	r.Name, r.Architecture = dev.Name(), fmt.Sprintf("sm_%d%d", major, minor)
	if r.FreeBytes, r.TotalBytes, err = dev.Memory(); err == nil {
		err = runKernel(dev)
	}
	if err != nil {
		r.Problem = err.Error()
		_ = shutDown(dev) // what else it has to say follows from that
		return nil
	}
	r.KernelOK = true
	return dev
}

// runKernel leaves its module and its stream to the device's shutdown.
func runKernel(dev *cuda.Device) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	mod, err := loadKernels(ctx, dev, kernels.PTX)
	if err != nil {
		return err
	}
	s, err := dev.NewStream(cuda.Label("doctor"))
	if err != nil {
		return err
	}
	return checkSaxpy(ctx, mod, s, 1000)
}

func shutDown(dev *cuda.Device) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return dev.Shutdown(ctx)
}

// anyGPU is a target that every supported NVRTC can compile for.
type anyGPU struct{}

func (anyGPU) ComputeCapability() (major, minor int) { return 8, 0 }
func (anyGPU) DriverVersion() (major, minor int)     { return 99, 0 }

func checkNVRTC(target nvrtc.Target) nvrtcReport {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := nvrtc.Compile(ctx, target, nvrtc.Program{Name: "doctor.cu", Source: `extern "C" __global__ void noop() {}`})
	return nvrtcReport{Available: err == nil, Reason: problem(err)}
}

func checkNVTX() nvtxReport {
	r := nvtxReport{Profiler: nvtx.Attached()}
	if library, err := nvtx.Load(); err != nil {
		r.Reason = err.Error()
	} else {
		r.Library = library.Path
	}
	return r
}
