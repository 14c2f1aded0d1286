#include "textflag.h"

GLOBL ·launchAndRecord(SB), NOPTR|RODATA, $8
DATA  ·launchAndRecord(SB)/8, $fused<>(SB)

// uint64_t fused(launchKernel, uint64_t args[11], eventRecord, event)
//
// It is called as C is, on the thread's own stack. The launch's result comes back in
// the lower half, and the record's in the upper. With the saved frame pointer and the
// return address, a frame of 64 bytes keeps the stack aligned to 16.
TEXT fused<>(SB), NOSPLIT, $64
	MOVQ DX, 40(SP)
	MOVQ CX, 48(SP)
	MOVQ DI, R10
	MOVQ SI, R11

	MOVQ 48(R11), AX
	MOVQ AX, 0(SP)
	MOVQ 56(R11), AX
	MOVQ AX, 8(SP)
	MOVQ 64(R11), AX // the stream
	MOVQ AX, 16(SP)
	MOVQ AX, 56(SP)  // again, since a callee may overwrite its arguments
	MOVQ 72(R11), AX
	MOVQ AX, 24(SP)
	MOVQ 80(R11), AX
	MOVQ AX, 32(SP)
	MOVQ 0(R11), DI
	MOVQ 8(R11), SI
	MOVQ 16(R11), DX
	MOVQ 24(R11), CX
	MOVQ 32(R11), R8
	MOVQ 40(R11), R9
	CALL R10
	MOVL  AX, AX // the upper half is garbage
	TESTL AX, AX
	JNZ   done

	MOVQ 48(SP), DI
	MOVQ 56(SP), SI
	MOVQ 40(SP), R10
	CALL R10
	SHLQ $32, AX

done:
	RET
