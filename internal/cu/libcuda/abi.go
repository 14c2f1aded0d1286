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
