package cuda

// Prints shows tests whether a module is taken to call printf.
func (m *Module) Prints() bool { return m.code.MayPrint }
