package driver

import "fmt"

// OldestVersion is the oldest driver that has every required symbol.
const OldestVersion = 11000

// GraphsVersion is the oldest that has every symbol of Graphs.
const GraphsVersion = 11040

// VersionString turns 12040 into "12.4".
func VersionString(v int) string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// Feature is a group of symbols that some drivers lack.
type Feature int

// The optional features.
const (
	Pools         Feature = iota // MemPool*, MemAllocAsync, MemFreeAsync
	WriteValue                   // StreamWriteValue32, StreamWaitValue32
	ParamInfo                    // FuncGetParamInfo
	FunctionNames                // ModuleFunctionNames
	Callbacks                    // StreamAddCallback, which NVIDIA means to remove
	ErrorLog                     // TakeLog
	Teams                        // Launch.Team, OccupancyClusters
	NumFeatures
)

var features = [NumFeatures]struct {
	name  string
	since int
}{
	Pools:         {"memory pools", 11020},
	WriteValue:    {"progress words", 11070},
	ParamInfo:     {"kernel parameter sizes", 12040},
	FunctionNames: {"kernel listing", 12040},
	Callbacks:     {"stream callbacks", 5000},
	ErrorLog:      {"error log", 12090},
	Teams:         {"cooperative and cluster launches", 11070},
}

func (f Feature) String() string { return features[f].name }

// Since is the first driver version with the feature.
func (f Feature) Since() int { return features[f].since }

// CaptureMode is a CUstreamCaptureMode.
type CaptureMode int32

// The capture modes. A thread starts in CaptureGlobal.
const (
	CaptureGlobal      CaptureMode = 0
	CaptureThreadLocal CaptureMode = 1
	CaptureRelaxed     CaptureMode = 2
)

// Stream handles with a fixed meaning, besides zero.
const (
	StreamLegacy    Stream = 1
	StreamPerThread Stream = 2
)

// Attribute is a CUdevice_attribute.
type Attribute int32

// The device attributes that gpusink reads.
const (
	MaxThreadsPerBlock           Attribute = 1
	MaxBlockDimX                 Attribute = 2
	MaxBlockDimY                 Attribute = 3
	MaxBlockDimZ                 Attribute = 4
	MaxGridDimX                  Attribute = 5
	MaxGridDimY                  Attribute = 6
	MaxGridDimZ                  Attribute = 7
	MaxSharedMemoryPerBlock      Attribute = 8
	WarpSize                     Attribute = 10
	MultiprocessorCount          Attribute = 16
	UnifiedAddressing            Attribute = 41
	ComputeCapabilityMajor       Attribute = 75
	ComputeCapabilityMinor       Attribute = 76
	MaxSharedMemoryPerBlockOptin Attribute = 97
	MemoryPoolsSupported         Attribute = 115
)

// FuncAttribute is a CUfunction_attribute.
type FuncAttribute int32

// The kernel attributes that gpusink reads or sets.
const (
	FuncMaxThreadsPerBlock   FuncAttribute = 0
	FuncSharedSizeBytes      FuncAttribute = 1
	FuncRegisters            FuncAttribute = 4
	FuncMaxDynamicSharedSize FuncAttribute = 8
	FuncLargeClusters        FuncAttribute = 14
)

// PortableCluster is the most blocks that a cluster may have without FuncLargeClusters.
const PortableCluster = 8
