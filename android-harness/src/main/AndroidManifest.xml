<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" xmlns:tools="http://schemas.android.com/tools">

    <!-- The harness holds the user's test cases. A runtime's library may ask for the network; it gets none. -->
    <uses-permission android:name="android.permission.INTERNET" tools:node="remove" />

    <application android:allowBackup="false" android:label="mobilepack harness" android:largeHeap="true">
        <activity
            android:name="mobilepack.harness.app.MainActivity"
            android:configChanges="orientation|screenSize"
            android:exported="true">
            <intent-filter>
                <action android:name="android.intent.action.MAIN" />
                <category android:name="android.intent.category.LAUNCHER" />
            </intent-filter>
        </activity>
        <provider android:name="ai.onnxruntime.TelemetryInitializer" tools:node="remove" />
    </application>
</manifest>
