package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/report"
)

type fileReport struct {
	Path     string         `json:"path"`
	Format   string         `json:"format,omitempty"`
	Targets  []string       `json:"targets,omitempty"`
	LoadedOn []int          `json:"loaded_on"`
	Kernels  []kernelReport `json:"kernels"` // null if they could not be listed
	Problem  string         `json:"problem,omitempty"`
}

type kernelReport struct {
	Name       string `json:"name"`
	ParamBytes []int  `json:"param_bytes"`
	// The coverage is for the level full: "wholly guarded", "partly guarded" or "not guarded", and why.
	Guard     string   `json:"guard"`
	Unchecked []string `json:"unchecked,omitempty"`
}

// checkFile says what the file itself tells, and then loads it on each device.
func checkFile(path string, devices []*cuda.Device) fileReport {
	r := fileReport{Path: path, LoadedOn: []int{}}
	data, err := readImage(path, pipeTime)
	if err == nil {
		err = r.describe(data, len(devices) > 0)
	}
	if err != nil {
		r.Problem = err.Error()
		return r
	}
	for _, dev := range devices {
		found, err := loadAndList(dev, data)
		if found != nil {
			r.Kernels, r.LoadedOn = found, append(r.LoadedOn, dev.Ordinal())
		}
		if err != nil && r.Problem == "" {
			r.Problem = fmt.Sprintf("on device %d: %v", dev.Ordinal(), cause(err))
		}
	}
	return r
}

// pipeTime is how long a pipe may take to give a whole module.
const pipeTime = time.Minute

func readImage(path string, limit time.Duration) ([]byte, error) {
	// Without the flag, opening a named pipe waits for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // it is only read
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > modimage.MaxSize {
		return nil, tooLarge(report.Exact(info.Size()))
	}
	_ = f.SetReadDeadline(time.Now().Add(limit)) // a regular file takes none, and needs none
	data, err := readAll(f, int(info.Size()))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("its writer did not finish within %v: save the module to a file first", limit)
	case err == nil && len(data) == 0 && info.Mode()&os.ModeNamedPipe != 0:
		return nil, errors.New("it is an empty pipe, and nothing has it open for writing")
	}
	return data, err
}

// readAll expects so many bytes, but a pipe or a device has no size. Its pieces are joined
// only at its end, so that an endless one is refused with no more memory than the limit.
func readAll(r io.Reader, expected int) ([]byte, error) {
	const pieceSize = 1 << 20
	var pieces [][]byte
	for total, size := 0, expected+1; total <= modimage.MaxSize; size = min(pieceSize, modimage.MaxSize+1-total) {
		piece := make([]byte, size)
		n, err := io.ReadFull(r, piece)
		pieces, total = append(pieces, piece[:n]), total+n
		switch ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); {
		case ended && len(pieces) == 1:
			return pieces[0], nil
		case ended:
			return slices.Concat(pieces...), nil
		case err != nil:
			return nil, err
		}
	}
	return nil, tooLarge("over " + report.Exact(modimage.MaxSize))
}

func tooLarge(size string) error {
	return &cuda.ModuleError{Problem: cuda.ErrImageTooLarge, Detail: fmt.Sprintf("it has %s, and the limit is %s", size, report.Size(modimage.MaxSize))}
}

var problems = map[modimage.Cause]cuda.ModuleProblem{
	modimage.Empty: cuda.ErrEmptyImage, modimage.UTF16: cuda.ErrUTF16, modimage.Source: cuda.ErrSourceCode,
	modimage.LFSPointer: cuda.ErrLFSPointer, modimage.Truncated: cuda.ErrTruncated, modimage.TooLarge: cuda.ErrImageTooLarge,
}

// describe makes the checks that need no driver.
func (r *fileReport) describe(data []byte, hasDevice bool) error {
	image, err := modimage.Parse(data)
	if refused := (*modimage.Error)(nil); errors.As(err, &refused) {
		return &cuda.ModuleError{Problem: cmp.Or(problems[refused.Cause], cuda.ErrUnknownFormat), Detail: refused.Detail}
	} else if err != nil {
		return err
	}
	r.Targets = image.Targets
	switch image.Kind {
	case modimage.PTX:
		r.Format = fmt.Sprintf("PTX %d.%d", image.PTXVersion/10, image.PTXVersion%10)
	case modimage.Cubin:
		r.Format = "cubin"
	case modimage.Fatbin:
		r.Format = "fatbin"
	case modimage.TileIR:
		r.Format = "Tile IR"
	case modimage.Other:
		if !hasDevice {
			return &cuda.ModuleError{Problem: cuda.ErrUnknownFormat, Detail: "it is not PTX, a cubin or a fatbin, and there is no GPU to try it on"}
		}
	}
	if !image.Listed {
		return nil
	}
	r.Kernels = make([]kernelReport, len(image.Kernels))
	for i, k := range image.Kernels {
		r.Kernels[i] = kernelReport{Name: k.Name, ParamBytes: make([]int, len(k.Params))}
		for j, p := range k.Params {
			r.Kernels[i].ParamBytes[j] = p.Size
		}
	}
	addCoverage(r.Kernels, image)
	slices.SortFunc(r.Kernels, func(a, b kernelReport) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

// loadAndList gives the kernels that work, if the module loads, and the first failure.
func loadAndList(dev *cuda.Device, data []byte) ([]kernelReport, error) {
	// No deadline: compiling large PTX can take many minutes.
	mod, err := dev.LoadModule(context.Background(), data, cuda.GuardModule(cuda.GuardFull))
	if err != nil {
		return nil, err
	}
	defer func() { dev.Record(mod.Close()) }()
	names, err := mod.KernelNames()
	if err != nil {
		return nil, err
	}
	found := make([]kernelReport, 0, len(names))
	var failure error
	for _, name := range names {
		if k, err := mod.Kernel(name); err == nil {
			coverage, why := k.Coverage()
			found = append(found, kernelReport{name, k.ParamSizes(), coverage.String(), why})
		} else if failure == nil {
			failure = fmt.Errorf("kernel %q: %w", name, cause(err))
		}
	}
	return found, failure
}
