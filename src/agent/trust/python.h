/* Python's certifi brings its own authorities, and any number of copies may be installed at any
 * time. None is edited, since a virtual environment may be shipped elsewhere. Instead a
 * sitecustomize module makes certifi name the system's bundle.
 *
 * The host puts that module's folder on PYTHONPATH. The system's interpreters, and the virtual
 * environments made from them, also find it when a command replaces or ignores that variable. */
#pragma once

/* At boot: writes the module, and notes the interpreters. */
void python_init(void);
void python_trust(void);
void python_forget(void);
