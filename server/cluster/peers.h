#pragma once

#include "server/net/peers.h"
