package libcuda

import "structs"

// Constants of cuda.h that stay inside the binding.
const (
	streamNonBlocking  = 1
	eventDisableTiming = 2

	hostAllocPortable  = 1
	hostAllocDeviceMap = 2

	pointerDeviceOrdinal = 9
	pointerRangeStart    = 11
	pointerRangeSize     = 12
	pointerMapped        = 13

	logLevelError = 0

	allocationPinned     = 1
	locationDevice       = 1
	poolReleaseThreshold = 4
	poolReservedNow      = 5
	poolUsedNow          = 7

	jitErrorLog     = 5
	jitErrorLogSize = 6

	launchParamEnd     = 0
	launchParamPointer = 1
	launchParamSize    = 2

	launchCooperative = 2
	launchCluster     = 4

	graphMemReservedNow = 2
	kernelNode          = 0
)

// poolProps is a CUmemPoolProps. Zero is the default for all that follows the location.
type poolProps struct {
	_            structs.HostLayout
	allocType    int32
	handleTypes  int32
	locationType int32
	locationID   int32
	_            [9]uint64
}

// launchConfig is a CUlaunchConfig, with the attributes that it points to.
type launchConfig struct {
	_           structs.HostLayout
	grid, block [3]uint32
	shared      uint32
	stream      uintptr
	attributes  uintptr
	count       uint32
	list        [2]launchAttribute
}

// launchAttribute is a CUlaunchAttribute.
type launchAttribute struct {
	_     structs.HostLayout
	id    uint64 // The upper half is padding.
	value [3]uint32
	_     [13]uint32
}
