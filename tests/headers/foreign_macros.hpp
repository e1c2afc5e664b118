// The ordinary words that Qt's <QObject> defines as macros. A user may include egg after it.
#pragma once

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses): Qt's names
#define slots
#define signals public
#define emit
#define foreach(variable, container) for (variable : container)
#define forever for (;;)
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)
