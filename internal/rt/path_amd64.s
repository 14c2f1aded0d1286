#include "textflag.h"

// func returnAddresses(p *path, n int)
// It has no frame, so BP is still its caller's.
TEXT ·returnAddresses(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ p+0(FP), DI
	MOVQ n+8(FP), CX
	MOVQ TLS, AX
	MOVQ 0(AX)(TLS*1), AX // g, which begins with its stack's bounds
	MOVQ 0(AX), R8
	MOVQ 8(AX), R9
	SUBQ $16, R9
	MOVQ BP, SI

next:
	CMPQ SI, R8
	JB   done
	CMPQ SI, R9
	JA   done
	MOVQ 8(SI), AX
	MOVQ AX, (DI)
	MOVQ (SI), SI
	ADDQ $8, DI
	DECQ CX
	JNZ  next

done:
	RET
